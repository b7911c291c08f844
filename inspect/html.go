package inspect

import (
	"embed"
	"html/template"
	"io"
	"strings"

	"github.com/kiln/kiln/ops"
)

//go:embed page
var pageFiles embed.FS

// The page's scripts share one scope, and each uses only those before it as it loads.
var pageScripts = []string{
	"model.js", "groups.js", "layout.js", "arrange.js", "drawing.js", "panel.js", "node.js", "memory.js", "search.js", "main.js",
}

func pageFile(name string) string { return string(ops.Must(pageFiles.ReadFile("page/" + name))) }

// WriteHTML writes a page that draws the graph at every pass, and needs no other file or network.
func (r *Report) WriteHTML(w io.Writer) error {
	summary := *r
	summary.Passes = mapped(r.Passes, func(pass Pass) Pass {
		pass.Rewrites, pass.Refusals = nil, nil // the history has them
		return pass
	})
	summary.Provenance = nil // likewise
	// The data goes in as JSON that html/template escapes, and the scripts set only text from it.
	return template.Must(template.New("page").Parse(pageFile("page.html"))).Execute(w, map[string]any{
		"Title":  Printable(r.Title),
		"Style":  template.CSS(pageFile("page.css")),
		"Script": template.JS(strings.Join(mapped(pageScripts, pageFile), "\n")),
		"Data":   map[string]any{"report": &summary, "history": r.history, "steps": r.steps, "profiled": r.profiled},
	})
}
