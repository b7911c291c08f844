package command

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/cmd/internal/serve"
	"github.com/kiln/kiln/internal/host/limit"
)

type serveFlags struct {
	load    loadFlags
	address string
	config  serve.Config
	models  []namedModel
}

type namedModel struct{ name, path string }

func serveCommand() *cobra.Command {
	f := &serveFlags{address: "127.0.0.1:8000", config: serve.Config{
		MaxBody: 64 << 20, MaxQueue: 128, Concurrency: runtime.GOMAXPROCS(0), Timeout: time.Minute, LastCall: time.Second,
		Batch: 1, BatchDelay: time.Millisecond, Stall: 5 * time.Second,
	}}
	cmd := &cobra.Command{
		Use:   "serve [NAME=]MODEL...",
		Short: "Serve models over HTTP, by the Open Inference Protocol (KServe V2)",
		Args:  f.takeModels,
		RunE:  action(f.serve),
	}
	flags, c := cmd.Flags(), &f.config
	flags.Var(parsed{"HOST:PORT", f.setAddress}, "listen", "the address; port 0 picks a free one (default 127.0.0.1:8000)")
	flags.Var(byteSize(&c.MaxBody), "max-body", "the largest request (default 64MiB)")
	flags.Var(atLeast(0, &c.MaxQueue), "max-queue", "requests that may wait for each model (default 128)")
	flags.Var(atLeast(1, &c.Concurrency), "concurrency", "runs at once of each model (default: one for each core)")
	flags.Var(duration(time.Millisecond, &c.Timeout), "timeout", "the limit on a request's upload, wait and run (default 1m)")
	flags.Var(duration(0, &c.DrainDelay), "drain-delay", "how long to go on taking connections after SIGTERM (default 0s)")
	flags.Var(atLeast(1, &c.Batch), "batch", "run up to N requests of equal shape together (default 1)")
	flags.Var(duration(0, &c.BatchDelay), "batch-delay", "how long a request waits for others to batch with (default 1ms)")
	f.load.register(cmd)
	return cmd
}

func duration(least time.Duration, d *time.Duration) parsed {
	return parsed{"TIME", func(text string) (err error) {
		if *d, err = time.ParseDuration(text); err != nil || *d < least {
			return fmt.Errorf("want a time such as 5ms or 30s, of at least %v", least)
		}
		return nil
	}}
}

func (f *serveFlags) setAddress(text string) error {
	if _, port, err := net.SplitHostPort(text); err != nil || port == "" {
		return errors.New("want a host and a port, such as 127.0.0.1:8000, or :8000 for every interface")
	}
	f.address = text
	return nil
}

func (f *serveFlags) takeModels(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Changed("batch-delay") && !cmd.Flags().Changed("batch") {
		return errors.New("--batch-delay needs --batch")
	}
	paths := map[string]string{}
	for _, arg := range args {
		m := nameModel(arg)
		if strings.Trim(m.name, "./") == "" || !utf8.ValidString(m.name) || m.path == "" {
			return fmt.Errorf("%q lacks a name for the routes, or a path: give it as NAME=PATH", arg)
		}
		if other, taken := paths[m.name]; taken {
			return fmt.Errorf("%s and %s are both named %q: give each as NAME=PATH", other, m.path, m.name)
		}
		paths[m.name], f.models = m.path, append(f.models, m)
	}
	return takes("a model", 1, len(args))(cmd, args)
}

// nameModel reads [NAME=]PATH. A name has no slash, so ./a=b.onnx is a path.
func nameModel(arg string) namedModel {
	if name, path, named := strings.Cut(arg, "="); named && !strings.ContainsAny(name, `/\`) {
		return namedModel{name, path}
	}
	return namedModel{strings.TrimSuffix(filepath.Base(arg), ".onnx"), arg}
}

func (f *serveFlags) serve(cmd *cobra.Command, _ []string) error {
	listener, err := net.Listen("tcp", f.address) // first, so that a port in use is reported without a wait
	if err != nil {
		return fmt.Errorf("%w; --listen gives another address", err)
	}
	defer listener.Close()
	f.config.Version, f.config.Log = version(), log.New(cmd.ErrOrStderr(), "kiln: ", 0)
	f.divideMemory()
	server := serve.New(f.config)
	defer server.Close()
	if err := f.load.openDevice(); err != nil {
		return err
	}
	for _, m := range f.models {
		if err := f.loadInto(cmd, server, m); err != nil {
			return err
		}
	}

	// The first signal starts the drain, and a second ends the process.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop)
	if _, err := fmt.Fprintf(cmd.OutOrStdout(), "listening on http://%s\n", listener.Addr()); err != nil {
		return err
	}
	return server.Serve(ctx, listener.(*net.TCPListener))
}

// divideMemory gives each model its own part for requests and results, so that the clients of one
// cannot crowd out those of another.
func (f *serveFlags) divideMemory() {
	c, eighth := &f.config, limit.Machine()/8
	c.MaxBuffered = max(min(512<<20, eighth)/len(f.models), 2*c.MaxBody) // a body as sent, and decompressed
	c.MaxResults = eighth / len(f.models)
	if budget := f.load.budget; budget != nil {
		c.MaxResults = min(c.MaxResults, *budget)
	}
	if os.Getenv("GOMEMLIMIT") == "" { // Go knows nothing of the container, and lets garbage double the heap
		debug.SetMemoryLimit(int64(limit.Comfortable()))
	}
}

func (f *serveFlags) loadInto(cmd *cobra.Command, server *serve.Server, m namedModel) error {
	path, err := findModel(cmd, m.path)
	if err != nil {
		return err
	}
	file, err := f.load.readToRun(path)
	if err != nil {
		return err
	}
	if err := server.Load(m.name, file, f.load.options()...); err != nil {
		return inFile(path, err)
	}
	f.config.Log.Printf("%s: loaded from %s", m.name, path)
	return nil
}

// findModel also takes a folder to mean the one model anywhere in it, because KServe mounts a folder, and its
// runtimes are not told the file's name.
func findModel(cmd *cobra.Command, path string) (string, error) {
	folder, openErr := openFolder(cmd, path)
	if info, err := os.Stat(path); openErr != nil && (err != nil || !info.IsDir()) {
		return "", openErr
	} else if openErr == nil {
		return folder.Model, nil
	}
	var found []string
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(entry.Name(), "."); {
		case errors.Is(err, fs.ErrPermission) && name != ".", hidden && entry.IsDir(): // a volume has lost+found and ..data
			return fs.SkipDir
		case err == nil && !hidden && !entry.IsDir() && filepath.Ext(name) == ".onnx":
			found = append(found, name)
		}
		return err
	})
	switch {
	case err != nil:
		return "", inFile(path, err)
	case len(found) != 1:
		return "", fmt.Errorf("%s: want one .onnx file in the folder, found %d %q", path, len(found), found)
	default:
		return filepath.Join(path, found[0]), nil
	}
}
