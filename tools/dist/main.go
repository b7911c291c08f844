// Command dist packs the kiln command into an archive for each target, and writes their checksums.
// It runs at the repository's root.
//
//	dist FOLDER OS/ARCH...
package main

import (
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const command = "./cmd/kiln"

// extras go beside the command, so that the README's first commands and its links to the manual work.
var extras = []string{"README.md", "docs", "models/README.md", "models/digits.onnx", "models/digit.json"}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: dist FOLDER OS/ARCH...")
	}
	folder := os.Args[1]
	for _, name := range os.Args[2:] {
		system, arch, _ := strings.Cut(name, "/")
		if err := (target{system, arch}).pack(folder); err != nil {
			log.Fatalf("dist: %s: %v", name, err)
		}
	}
}

type target struct{ system, arch string }

// goTool runs the go command for the target, and returns what it printed.
func (t target) goTool(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "GOOS="+t.system, "GOARCH="+t.arch, "CGO_ENABLED=0")
	return output(cmd)
}

func output(cmd *exec.Cmd) (string, error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}

func (t target) pack(folder string) error {
	if t.arch != "amd64" && t.arch != "arm64" {
		return errors.New("want a system with amd64 or arm64, such as linux/amd64: Kiln does not support 32-bit processors")
	}
	program, extension, compress := "kiln", ".tar.gz", tarGzip
	if t.system == "windows" {
		program, extension, compress = "kiln.exe", ".zip", zipped
	}
	binary, version, err := t.build()
	if err != nil {
		return err
	}
	notices, err := t.notices()
	if err != nil {
		return err
	}
	files, err := tracked(extras)
	if err != nil {
		return err
	}
	files = append(files, file{program, 0o755, binary}, file{"THIRD-PARTY-NOTICES.txt", 0o644, notices})
	date, err := commitTime()
	if err != nil {
		return err
	}
	release := "kiln_" + version + "_"
	name := release + t.system + "_" + t.arch
	archive, err := compress(name, files, date)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	path := filepath.Join(folder, name+extension)
	if err := os.WriteFile(path, archive, 0o666); err != nil {
		return err
	}
	fmt.Printf("%s (%.1f MB)\n", path, float64(len(archive))/1e6)
	return writeChecksums(folder, release)
}

// build returns the command, and the version that it reports.
func (t target) build() (binary []byte, version string, err error) {
	scratch, err := os.MkdirTemp("", "kiln-dist")
	if err != nil {
		return nil, "", err
	}
	defer os.RemoveAll(scratch)
	path := filepath.Join(scratch, "kiln")
	if _, err := t.goTool("build", "-trimpath", "-buildvcs=true", "-ldflags=-s", "-o", path, command); err != nil {
		return nil, "", err
	}
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return nil, "", err
	}
	binary, err = os.ReadFile(path)
	return binary, strings.Trim(info.Main.Version, "()"), err // "(devel)" outside a clone
}

// writeChecksums lists all the archives of a release in the folder, as sha256sum does.
func writeChecksums(folder, release string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	var sums []byte
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), release) || entry.IsDir() {
			continue
		}
		archive, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), entry.Name())
	}
	return os.WriteFile(filepath.Join(folder, "SHA256SUMS"), sums, 0o666)
}
