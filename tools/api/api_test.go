package main

import (
	"go/types"
	"strings"
	"testing"
)

const (
	inner = `package inner // import "m/internal/inner"
		type Error struct{ Max int }
		func (*Error) Error() string`
	outer = `package m // import "m"
		import "m/internal/inner"
		type LimitError = inner.Error
		type Kind int
		const First Kind = 1
		type Value interface{ isValue() }
		type Box[T any] struct{ Item T }
		func (*Box[T]) Get() T
		type Model struct{ size int }
		func (Model) isValue()
		func (*Model) Run(name string) error
		func (*Model) Hidden()
		func Hidden()
		func Load[T int | string](from T) *Model {}`
	page = "Hidden is no code. `m.Load`, `Run`, `Name`, `LimitError`, `Max`, `First`, `Value`\n```go\nBox.Get().Item\n```"
)

// declare returns the declarations of package outer, after a replacement in its source and in inner's.
func declare(t *testing.T, from, to string) (map[string]string, error) {
	t.Helper()
	dependency, err := check(strings.Replace(inner, from, to, 1), nil)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := check(strings.Replace(outer, from, to, 1), imports{dependency.Path(): dependency})
	if err != nil {
		t.Fatal(err)
	}
	text, err := declarations(pkg, promised([]*types.Package{pkg}, []string{page, "`Hidden`, of another package"}))
	return map[string]string{pkg.Name(): text}, err
}

func TestChanges(t *testing.T) {
	baseline, err := declare(t, "", "")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ from, to, want string }{
		{"size int", "length int64", ""},
		{"func Hidden()", "", ""},
		{"func (*Model) Hidden()", "", ""},
		{"size int", "size int; Extra int", ""},
		{"size int", "size int; Name string", "m: compatible: Model.Name: added"},
		{"Max int", "Most int", "m: INCOMPATIBLE: LimitError.Max: removed"},
		{"Kind = 1", "Kind = 2", "m: INCOMPATIBLE: First: value changed"},
		{"name string", "name []byte", "m: INCOMPATIBLE: (*Model).Run: changed"},
		{"int | string", "int", "m: changed in a way"},
		{"Get() T", "get() T", "Get: removed"},
		{"size int", "sizes []int", "m: INCOMPATIBLE: Model: old is comparable, new is not"},
		{"func (Model) isValue()", "", "m: INCOMPATIBLE: Model: no longer implements Value"},
		{`import "m"`, `import "m/v2"`, "m: INCOMPATIBLE: package moved"},
		{"package m ", "package n ", "m: INCOMPATIBLE: package moved or removed"},
	} {
		current, err := declare(t, c.from, c.to)
		got := strings.Join(compare(baseline, current, nil), "")
		if err != nil || !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s to %s: got %q, %v; want %q", c.from, c.to, got, err, c.want)
		}
	}
}

func TestAnInternalTypeInASignatureIsRefused(t *testing.T) {
	if _, err := declare(t, "name string", "e *inner.Error"); err == nil || !strings.Contains(err.Error(), "m/internal/inner") {
		t.Errorf("got %v", err)
	}
}
