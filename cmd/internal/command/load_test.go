package command

import "testing"

func TestMemoryBudgetFlag(t *testing.T) {
	_, stderr := invoke(t, exitFailed, "bench", digitsModel, "--runs", "1", "--memory-budget", "1kB")
	wantWords(t, stderr, "the memory budget is 1000 bytes, but the weights take")
	_, stderr = invoke(t, exitFailed, "bench", digitsModel, "--runs", "1", "--memory-budget", "1MB", "--dim", "batch=2000")
	wantWords(t, stderr, "the memory budget is 1000000 bytes, but the run needs at least")
	invoke(t, exitDone, "bench", digitsModel, "--runs", "8", "--concurrency", "4", "--memory-budget", "1MB")
	_, stderr = invoke(t, exitUsage, "bench", digitsModel, "--memory-budget", "0")
	wantWords(t, stderr, "want a size")
}
