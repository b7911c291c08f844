package isa

import (
	"strings"
	"testing"
)

func TestLimitCapsTheLevel(t *testing.T) {
	x86, old, arm := []Level{Generic, AVX2, AVX512}, []Level{Generic, AVX2}, []Level{Generic, NEON}
	for _, c := range []struct {
		available []Level
		limit     string
		want      Level
	}{
		{x86, "", AVX512}, {x86, "avx512", AVX512}, {x86, "avx2", AVX2}, {x86, "neon", Generic},
		{x86, "generic", Generic}, {old, "avx512", AVX2}, {arm, "", NEON}, {arm, "avx2", NEON}, {arm, "generic", Generic},
	} {
		if got, err := choose(c.available, c.limit); err != nil || got != c.want {
			t.Errorf("%v capped at %q = %v, %v; want %v", c.available, c.limit, got, err, c.want)
		}
	}
}

func TestUnknownLimitIsAnError(t *testing.T) {
	t.Setenv(EnvVar, "sse9")
	if _, err := Detect(); err == nil || !strings.Contains(err.Error(), `KILN_CPU="sse9"`) {
		t.Errorf("error = %v, want one that quotes the setting", err)
	}
}
