package inspect

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// replacingSoftmax is a user's pass, which is wrong unless it changes nothing.
func replacingSoftmax(changes bool) kiln.Option {
	return kiln.WithPass(*swap("Softmax", "Sigmoid", func(*graph.Node) bool { return changes }))
}

func TestAUsersPassIsReportedLikeAnyOther(t *testing.T) {
	r := ops.Must(Load(digitsPath, nil, replacingSoftmax(true)))
	at := slices.IndexFunc(r.Passes, func(p Pass) bool { return p.Name == "planted" })
	if at < 0 || len(r.Passes[at].Rewrites) != 1 {
		t.Fatalf("got %+v", r.Passes)
	}
	change := r.Passes[at].Rewrites[0]
	if change.Rule != "swap" || change.Before[0].Op != "Softmax" || change.After[0].Op != "Sigmoid" || r.After.Ops["Softmax"] != 0 {
		t.Errorf("got %+v, and then %v", change, r.After.Ops)
	}
	wantInOrder(t, written(r.WriteText), "planted")
	wantInOrder(t, diff(r, "planted"), "Softmax", "Sigmoid")
	wantInOrder(t, why(r, change.Before[0].Name), "planted/swap")
	if names := ops.Must(PassNames(replacingSoftmax(true))); !slices.Contains(names, "planted") || !slices.Contains(names, "dropout") {
		t.Errorf("the passes are %q", names)
	}
}

func TestVerifyNamesAUsersWrongPass(t *testing.T) {
	in := kiln.Values{"pixels": sample.New(1).Tensor(tensor.Float32, 2, 1, 8, 8)}
	err := Verify(t.Context(), digitsPath, in, replacingSoftmax(true))
	if !errors.Is(err, ErrMismatch) || !strings.Contains(err.Error(), "rule swap of pass planted") {
		t.Errorf("got %v", err)
	}
	ops.Must0(Verify(t.Context(), digitsPath, in, replacingSoftmax(false)))
	ops.Must0(Verify(t.Context(), digitsPath, in, replacingSoftmax(true), kiln.WithoutPass("planted")))
}
