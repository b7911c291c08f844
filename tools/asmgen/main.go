// Command asmgen writes the amd64 and arm64 assembly of the CPU kernels.
//
//	asmgen FAMILY PACKAGE
//
// writes FAMILY_ARCH.s and its Go declarations, FAMILY_ARCH.go, into
// cpu/PACKAGE. Each family is a file here that describes its kernels
// once for both amd64 targets, and neon_FAMILY.go has their loops for arm64.
// A package asks for a family with the line
//
//	//go:generate go run -C ../../../tools ./asmgen FAMILY PACKAGE
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mmcloughlin/avo/build"
)

// families maps a name to the function that emits its kernels. Each file adds its own in init.
var families = map[string]func(target){}

// indexes has, for a family with many kernels, the Go code that finds one. It follows the declarations.
var indexes = map[string]func(target) string{}

func indexOf(family string, targets ...target) (code string) {
	for _, t := range targets {
		if index := indexes[family]; index != nil {
			code += index(t)
		}
	}
	return code
}

func main() {
	flag.Parse()
	if err := generate(flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func generate(family, pkg string) error {
	emit, ok := families[family]
	if !ok || pkg == "" {
		return errors.New("usage: asmgen FAMILY PACKAGE")
	}
	base := filepath.Join("..", "cpu", "internal", pkg, family)
	if err := generateNEON(family, pkg, base+"_arm64"); err != nil {
		return err
	}
	base += "_amd64"
	if err := errors.Join(flag.Set("out", base+".s"), flag.Set("stubs", base+".go"), flag.Set("pkg", pkg)); err != nil {
		return err
	}
	emit(avx2)
	emit(avx512)
	build.Generate()

	return errors.Join(finish(base+".s", ""), finish(base+".go", indexOf(family, avx2, avx512)))
}

// finish checks a file that avo wrote and connects it to the Go package's structs.
func finish(path, index string) error {
	text, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return err
	}
	text = []byte(withAMX(withAVXVNNI(string(text))))
	if err := checkAVX2(string(text)); err != nil {
		return err
	}
	text = vectorMove.ReplaceAllFunc(text, func(line []byte) []byte {
		if registers := vectorMove.FindSubmatch(line); bytes.Equal(registers[1], registers[2]) {
			return nil // avo leaves the copies that its allocator made needless
		}
		return line
	})
	// go_asm.h, which the Go compiler writes, defines the offsets of fields.
	named := standIn.ReplaceAllString(string(text), "*$1")
	named = strings.Replace(named, "#include", "#include \"go_asm.h\"\n#include", 1)
	return os.WriteFile(path, []byte(named+index), 0o600)
}

var (
	vectorMove = regexp.MustCompile(`\tVMOVAPS +([YZ]\d+), ([YZ]\d+)\n`)
	standIn    = regexp.MustCompile(`\*struct\{ ?(\w+) bool ?\}`)
	avx512Only = regexp.MustCompile(`\b([XY](1[6-9]|[23]\d)|Z\d+|K\d|AVX512\w+)\b`)
)

// checkAVX2 catches what tests on an AVX-512 machine cannot: avo hands out
// registers 16 to 31 to any function that runs out of the first sixteen.
func checkAVX2(text string) error {
	for function := range strings.SplitSeq(text, "// func ") {
		name, _, _ := strings.Cut(function, "(")
		if found := avx512Only.FindString(function); found != "" && strings.HasSuffix(name, avx2.suffix) {
			return fmt.Errorf("%s uses %s, which needs AVX-512", name, found)
		}
	}
	return nil
}
