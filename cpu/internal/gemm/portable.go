package gemm

// The portable tile is two rows by four columns: with their operands, eight
// sums are all that the compiler keeps in sixteen registers.
const portableWidth = 4

// multiplyPortable is the panel kernel in plain Go.
func (p *Product) multiplyPortable(s *pass) {
	for row, end := s.Row, s.Row+s.Rows; row < end; row += 2 {
		var sums [2][portableWidth]float32
		rows, b := min(2, end-row), s.b
		for _, span := range s.spans {
			if span.Len == 0 {
				continue
			}
			upper := p.A[p.rowStart(row)+span.Offset:][:span.Len]
			if rows == 1 {
				addRow(&sums[0], upper, b)
			} else {
				addRows(&sums, upper, p.A[p.rowStart(row+1)+span.Offset:], b)
			}
			b = b[span.Len*portableWidth:]
		}
		for r := range rows {
			c := p.C[(row+r)*p.CStride+s.Col:][:s.Cols]
			for j := range c {
				if !s.first {
					sums[r][j] += c[j]
				}
				c[j] = sums[r][j]
			}
			if s.last {
				p.From(row+r, s.Col).Apply(c)
			}
		}
	}
}

func addRow(sums *[portableWidth]float32, a, b []float32) {
	s0, s1, s2, s3 := sums[0], sums[1], sums[2], sums[3]
	for k, x := range a {
		w := (*[portableWidth]float32)(b[k*portableWidth : (k+1)*portableWidth : len(b)])
		s0, s1, s2, s3 = s0+x*w[0], s1+x*w[1], s2+x*w[2], s3+x*w[3]
	}
	*sums = [portableWidth]float32{s0, s1, s2, s3}
}

func addRows(sums *[2][portableWidth]float32, upper, lower, b []float32) {
	u0, u1, u2, u3 := sums[0][0], sums[0][1], sums[0][2], sums[0][3]
	l0, l1, l2, l3 := sums[1][0], sums[1][1], sums[1][2], sums[1][3]
	for k, x := range upper {
		w := (*[portableWidth]float32)(b[k*portableWidth : (k+1)*portableWidth : len(b)])
		u0, u1, u2, u3 = u0+x*w[0], u1+x*w[1], u2+x*w[2], u3+x*w[3]
		// This bounds check ends a basic block, which stops the compiler from
		// doing all eight multiplications first and spilling their results.
		y := lower[k]
		l0, l1, l2, l3 = l0+y*w[0], l1+y*w[1], l2+y*w[2], l3+y*w[3]
	}
	*sums = [2][portableWidth]float32{{u0, u1, u2, u3}, {l0, l1, l2, l3}}
}
