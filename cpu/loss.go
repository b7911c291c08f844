package cpu

import (
	"cmp"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/loss"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileLoss) }

func compileLoss(s *session, n *graph.Node, op *loss.ClassLoss) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs[0]); err != nil {
		return nil, err
	}
	if labels := n.Inputs[1].Type.DType; labels.Bits() < 8 {
		return nil, device.Refuse("the tuned kernel takes no labels of %s", labels)
	}
	return s.recipeKernel("loss", func(r *recipe, in, out []shaped) {
		scores := in[0]
		if op.Softmax && scores.Len() > 0 {
			if scores = out[1]; scores.Buffer == nil {
				scores = r.scratch(in[0].DType, in[0].dims...)
			}
			r.softmax(&norm.Softmax{Log: true, Axis: 1}, in[0], scores)
		}
		bind, labels := byFloat(scores.DType, bindLoss[float32], bindLoss[float64]), r.converted(in[1], tensor.Int64)
		r.passes = append(r.passes, bind(r, op, scores.Buffer, labels.Buffer))
	}), nil
}

// lossPart is what a run of labels adds up to.
type lossPart struct {
	loss, weight float64
	stray        int // one more than the position of its first label that is no class, or 0
}

func bindLoss[T float32 | float64](r *recipe, op *loss.ClassLoss, scores, labels *device.Buffer) device.Launch {
	const partLabels, partBytes, valuesEach = 2048, 24, 8
	_, classes, inner := ops.Around(scores.Shape, 1)
	weights, result, count := r.args.In[2], r.args.Out[0], gemm.CeilDiv(labels.Len(), partLabels)
	l, parts, each := r.newLoop(count, partLabels*valuesEach), r.args.Scratch(count*partBytes), op.Reduction == "none"
	l.body = func(_, from, to int) {
		x, w, y, all := device.Slice[T](scores), device.Slice[T](weights), device.Slice[T](result), device.Slice[int64](labels)
		for p := from; p < to; p++ {
			var part lossPart
			sample, col := p*partLabels/inner, p*partLabels%inner
			for i := p * partLabels; i < min((p+1)*partLabels, len(all)); i++ {
				label, weight, lost := all[i], 1.0, 0.0
				switch {
				case op.Ignores && label == op.Ignored:
				case uint64(label) >= uint64(classes):
					part.stray = cmp.Or(part.stray, i+1)
				default:
					if weights != nil {
						weight = float64(w[label])
					}
					lost = -weight * float64(x[(sample*classes+int(label))*inner+col])
					part.loss, part.weight = part.loss+lost, part.weight+weight
				}
				if each {
					y[i] = T(lost)
				}
				if col++; col == inner {
					sample, col = sample+1, 0
				}
			}
			device.Slice[lossPart](parts)[p] = part
		}
	}
	return func(*ops.Env) error {
		l.run()
		var total lossPart
		for _, part := range device.Slice[lossPart](parts)[:count] {
			if part.stray > 0 {
				return loss.LabelError(device.Slice[int64](labels)[part.stray-1], classes)
			}
			total.loss, total.weight = total.loss+part.loss, total.weight+part.weight
		}
		if op.Reduction == "mean" {
			total.loss /= total.weight
		}
		if !each {
			device.Slice[T](result)[0] = T(total.loss)
		}
		return nil
	}
}
