package arm64

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var (
	encoded      = regexp.MustCompile(`WORD \$0x(\w+) // (.*)`)
	disassembled = regexp.MustCompile(`(?m)^ *\w+:\t\w{8} \t(.*)$`)
)

// TestEncodingsMatchDisassembler gives every WORD of the generated files to GNU objdump, which
// must read it as its comment does.
func TestEncodingsMatchDisassembler(t *testing.T) {
	objdump, err := exec.LookPath("aarch64-linux-gnu-objdump")
	if err != nil {
		t.Skip("needs aarch64-linux-gnu-objdump, from binutils")
	}
	paths, err := filepath.Glob("../../../cpu/internal/*/*_arm64.s")
	if err != nil || len(paths) == 0 {
		t.Fatal("found no assembly:", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want := encoded.FindAllStringSubmatch(string(text), -1)
			got := disassemble(t, objdump, want)
			if words := strings.Count(string(text), "WORD"); len(want) != words || len(got) != words {
				t.Fatalf("%d words, of which %d have a comment and %d were disassembled", words, len(want), len(got))
			}
			for i, word := range want {
				if read := strings.Join(strings.Fields(got[i][1]), " "); read != word[2] {
					t.Fatalf("%s is %q, but its comment says %q", word[1], read, word[2])
				}
			}
			t.Logf("%d words", len(want))
		})
	}
}

func disassemble(t *testing.T, objdump string, words [][]string) [][]string {
	var code []byte
	for _, word := range words {
		bits, err := strconv.ParseUint(word[1], 16, 32)
		if err != nil {
			t.Fatal(err)
		}
		code = binary.LittleEndian.AppendUint32(code, uint32(bits))
	}
	path := filepath.Join(t.TempDir(), "code")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	listing, err := exec.CommandContext(t.Context(), objdump, "-D", "-b", "binary", "-m", "aarch64", path).Output()
	if err != nil {
		t.Fatal(err)
	}
	return disassembled.FindAllStringSubmatch(string(listing), -1)
}

// holding returns a function that needs n vectors at once.
func holding(n int) *File {
	f := new(File)
	f.Function("hold", "p *byte")
	at, vectors := At(f.Load(f.Param("p")), 0), make([]V, n)
	for i := range vectors {
		vectors[i] = f.LoadVector(at)
	}
	for _, v := range vectors {
		f.StoreVector(v, at)
	}
	return f
}

func TestAllocatorUsesEveryVectorAndNeverSpills(t *testing.T) {
	if text, err := holding(32).Assembly(); err != nil || !strings.Contains(text, "F31") {
		t.Errorf("32 vectors: %v\n%s", err, text)
	}
	if _, err := holding(33).Assembly(); err == nil {
		t.Error("33 vectors fit")
	}
}

func TestValueSurvivesTheLoopThatReadsIt(t *testing.T) {
	f := new(File)
	f.Function("loop", "p *byte")
	at := At(f.Load(f.Param("p")), 0)
	kept := f.LoadVector(at)
	f.Repeat(f.Copy(2), func() {
		f.StoreVector(kept, at)
		f.StoreVector(f.LoadVector(at.Offset(16)), at)
	})
	if text, err := f.Assembly(); err != nil || !strings.Contains(text, "FMOVQ 16(R0), F1") {
		t.Errorf("the second vector should not take the first one's register: %v\n%s", err, text)
	}
}

func TestReadBeforeWriteIsRefused(t *testing.T) {
	f := new(File)
	f.Function("maybe", "p *byte")
	p, x := f.Load(f.Param("p")), f.NewX()
	f.If(f.NonZero(p), func() { f.Set(x, 1) })
	f.Store(x, At(p, 0))
	if _, err := f.Assembly(); err == nil {
		t.Error("no error")
	}
}
