package typed

import "unsafe"

// tileArgs tells a kernel to compute a tile from a panel. Steps are in bytes.
type tileArgs struct {
	rows                    [tileRows]unsafe.Pointer // of A
	b, out                  unsafe.Pointer
	aStep, outStride, depth int
}

const portableWidth = 4

// tile writes the results of some rows of a. It may write tileRows rows, unless there is just one.
func (m *Method[T]) tile(out []T, stride int, a, b []T, first, rows int) {
	down, along := m.K, 1
	if m.TransposeA {
		down, along = 1, m.M
	}
	if m.kernel < 0 || m.K == 0 {
		for r := range rows {
			if row := out[r*stride:][:m.width]; m.K == 0 {
				clear(row)
			} else {
				sumRow((*[portableWidth]T)(row), a[(first+r)*down:], along, b, m.term)
			}
		}
		return
	}
	var args tileArgs // a literal would be built elsewhere, and copied
	for r := range args.rows {
		args.rows[r] = unsafe.Pointer(&a[(first+min(r, rows-1))*down])
	}
	args.b, args.out, args.aStep, args.outStride, args.depth = unsafe.Pointer(&b[0]), unsafe.Pointer(&out[0]), along*sizeOf[T](), stride*sizeOf[T](), m.K
	kernel := m.kernel
	if rows == 1 {
		kernel += 2
	}
	runTile(m.level, kernel, &args)
}

func sumRow[T Number](sums *[portableWidth]T, a []T, step int, b []T, term Term) {
	var s0, s1, s2, s3 T
	if term == Product {
		for at, k := 0, 0; k+portableWidth <= len(b); at, k = at+step, k+portableWidth {
			x, w := a[at], (*[portableWidth]T)(b[k:k+portableWidth:len(b)])
			s0, s1, s2, s3 = s0+x*w[0], s1+x*w[1], s2+x*w[2], s3+x*w[3]
		}
	} else {
		for at, k := 0, 0; k+portableWidth <= len(b); at, k = at+step, k+portableWidth {
			x, w := a[at], (*[portableWidth]T)(b[k:k+portableWidth:len(b)])
			d0, d1, d2, d3 := x-w[0], x-w[1], x-w[2], x-w[3]
			s0, s1, s2, s3 = s0+d0*d0, s1+d1*d1, s2+d2*d2, s3+d3*d3
		}
	}
	*sums = [portableWidth]T{s0, s1, s2, s3}
}
