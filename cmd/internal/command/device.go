package command

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/isa"
)

// deviceFlag is the value of --device.
type deviceFlag struct {
	cuda    bool
	ordinal int
}

func (*deviceFlag) Type() string { return "NAME" }

func (f *deviceFlag) String() string {
	if f.cuda {
		return "cuda:" + strconv.Itoa(f.ordinal)
	}
	return "cpu"
}

func (f *deviceFlag) Set(name string) error {
	kind, ordinal, numbered := strings.Cut(name, ":")
	*f = deviceFlag{cuda: kind == "cuda"}
	if name != "cpu" && !f.cuda || numbered && atLeast(0, &f.ordinal).Set(ordinal) != nil {
		return errors.New("want cpu, cuda or cuda:N")
	}
	return nil
}

// open returns the chosen device, which stays open until the command ends.
func (f *deviceFlag) open() (device.Device, error) {
	if f.cuda {
		return openCUDA(f.ordinal)
	}
	return cpu.New()
}

func devicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "Say what this machine can run models on, and what is missing for more",
		Args:  takes("nothing", 0, 0),
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			level, err := isa.Detect()
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%-9s %s, %s kernels, %d threads\n%s",
					"cpu", runtime.GOARCH, level, runtime.GOMAXPROCS(0), describeCUDA())
			}
			return err
		}),
	}
}
