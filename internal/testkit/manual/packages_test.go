package manual_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testkit/manual"
)

const (
	module   = "github.com/kiln/kiln"
	rootPath = "../../.."
)

var root = os.DirFS(rootPath)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// goList runs go list at the repository's root, with more environment variables, and returns its lines.
func goList(t *testing.T, env []string, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = rootPath, append(os.Environ(), env...), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// source describes a package's files, for every system and build tag, without its tests.
type source struct {
	name, doc string
	imports   map[string]string // a folder of this module, and a file that imports it
}

// sources returns the packages of all the repository's modules, by folder.
func sources() map[string]*source {
	packages := map[string]*source{}
	for _, name := range must(manual.Files(root, ".go")) {
		if strings.HasSuffix(name, "_test.go") || slices.Contains(strings.Split(name, "/"), "testdata") {
			continue
		}
		file := must(parser.ParseFile(token.NewFileSet(), name, must(fs.ReadFile(root, name)), parser.ImportsOnly|parser.ParseComments))
		folder := path.Dir(name)
		if packages[folder] == nil {
			packages[folder] = &source{name: file.Name.Name, imports: map[string]string{}}
		}
		packages[folder].doc += file.Doc.Text()
		for _, spec := range file.Imports {
			if rest, ok := strings.CutPrefix(must(strconv.Unquote(spec.Path.Value))+"/", module+"/"); ok {
				packages[folder].imports[path.Clean(rest)] = name
			}
		}
	}
	return packages
}

// importOrder returns the folders in the first column of the table of packages.
func importOrder() (folders []string) {
	_, section, _ := strings.Cut(string(must(fs.ReadFile(root, "docs/internals/architecture.md"))), "\n## Packages")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, cell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(section, -1) {
		for _, name := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cell, -1) {
			folders = append(folders, name[1])
		}
	}
	return folders
}

// placeOf returns the position of a folder, or else of the nearest one around it, or else -1.
func placeOf(order []string, folder string) int {
	if place := slices.Index(order, folder); place >= 0 || !strings.Contains(folder, "/") {
		return place
	}
	return placeOf(order, path.Dir(folder))
}

func TestImportsPointUpTheTableOfPackages(t *testing.T) {
	order, packages := importOrder(), sources()
	taken := map[int]bool{}
	for folder, pkg := range packages {
		place := placeOf(order, folder)
		taken[place] = true
		if place < 0 {
			t.Errorf("%s has no place in the table of packages in docs/internals/architecture.md", folder)
			continue
		}
		for imported, file := range pkg.imports {
			if placeOf(order, imported) > place {
				t.Errorf("%s imports %s, which comes after %s in docs/internals/architecture.md", file, imported, order[place])
			}
		}
	}
	for place, folder := range order {
		if !taken[place] {
			t.Errorf("docs/internals/architecture.md lists %s twice, or it has no package", folder)
		}
	}
}

func TestEveryPackageHasADocComment(t *testing.T) {
	for folder, pkg := range sources() {
		if pkg.doc == "" || pkg.name != "main" && !strings.Contains(pkg.doc, "Package "+pkg.name+" ") {
			t.Errorf("package %s in %s has no doc comment", pkg.name, folder)
		}
	}
}

// Listing what may be linked, and not what may not, also keeps out a library that nobody thought of.
func TestTheLibraryLinksNoCUDACommandLineServerOrGorgonia(t *testing.T) {
	modules := []string{
		"", module, // "" is the standard library
		"github.com/KimMachineGun/automemlimit", "github.com/pbnjay/memory", "github.com/twmb/murmur3", "github.com/x448/float16",
		"golang.org/x/image", "golang.org/x/sync", "golang.org/x/sys",
		"gonum.org/v1/gonum", "google.golang.org/protobuf",
	}
	barred := regexp.MustCompile(`^(net/http|flag|testing|runtime/cgo|` + module + `/(cuda|cmd))(/|$)`)
	for _, system := range []string{"linux", "darwin", "windows"} {
		env := []string{"GOOS=" + system, "CGO_ENABLED=1"}
		for _, line := range goList(t, env, "-deps", "-f", "{{.ImportPath}} {{with .Module}}{{.Path}}{{end}}", ".") {
			if pkg, from, _ := strings.Cut(line, " "); barred.MatchString(pkg) || !slices.Contains(modules, from) {
				t.Errorf("on %s, package kiln links %s", system, pkg)
			}
		}
	}
}
