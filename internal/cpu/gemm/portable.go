package gemm

// portableWidth is the side of the portable kernel's square tile.
const portableWidth = 4

// multiplyPortable is the panel kernel in plain Go.
func (p *Product) multiplyPortable(s *pass) {
	for row, end := s.Row, s.Row+s.Rows; row < end; {
		var sums [portableWidth][portableWidth]float32
		rows := 1
		if end-row >= portableWidth {
			rows = portableWidth
		}
		b := s.b
		for _, span := range s.spans {
			values := func(r int) []float32 { return p.A[p.rowStart(row+r)+span.Offset:][:span.Len] }
			switch {
			case span.Len == 0:
			case rows == 1:
				addRow(&sums[0], values(0), b)
			default:
				addTile(&sums, values(0), values(1), values(2), values(3), b)
			}
			b = b[span.Len*portableWidth:]
		}
		for r := range rows {
			p.store(s, row+r, sums[r][:s.Cols])
		}
		row += rows
	}
}

func addRow(sums *[portableWidth]float32, a, b []float32) {
	s0, s1, s2, s3 := sums[0], sums[1], sums[2], sums[3]
	for k, x := range a {
		w := (*[portableWidth]float32)(b[k*portableWidth:])
		s0, s1, s2, s3 = s0+x*w[0], s1+x*w[1], s2+x*w[2], s3+x*w[3]
	}
	*sums = [portableWidth]float32{s0, s1, s2, s3}
}

// addTile keeps its sums in variables, since Go never holds an array in registers.
func addTile(sums *[portableWidth][portableWidth]float32, a0, a1, a2, a3, b []float32) {
	s00, s01, s02, s03 := sums[0][0], sums[0][1], sums[0][2], sums[0][3]
	s10, s11, s12, s13 := sums[1][0], sums[1][1], sums[1][2], sums[1][3]
	s20, s21, s22, s23 := sums[2][0], sums[2][1], sums[2][2], sums[2][3]
	s30, s31, s32, s33 := sums[3][0], sums[3][1], sums[3][2], sums[3][3]
	a1, a2, a3 = a1[:len(a0)], a2[:len(a0)], a3[:len(a0)]
	for k, x := range a0 {
		w := (*[portableWidth]float32)(b[k*portableWidth:])
		s00, s01, s02, s03 = s00+x*w[0], s01+x*w[1], s02+x*w[2], s03+x*w[3]
		x = a1[k]
		s10, s11, s12, s13 = s10+x*w[0], s11+x*w[1], s12+x*w[2], s13+x*w[3]
		x = a2[k]
		s20, s21, s22, s23 = s20+x*w[0], s21+x*w[1], s22+x*w[2], s23+x*w[3]
		x = a3[k]
		s30, s31, s32, s33 = s30+x*w[0], s31+x*w[1], s32+x*w[2], s33+x*w[3]
	}
	*sums = [portableWidth][portableWidth]float32{
		{s00, s01, s02, s03}, {s10, s11, s12, s13}, {s20, s21, s22, s23}, {s30, s31, s32, s33},
	}
}

func (p *Product) store(s *pass, row int, sums []float32) {
	c := p.C[row*p.CStride+s.Col:]
	for j, sum := range sums {
		if !s.first {
			sum += c[j]
		} else if p.Bias != nil {
			sum += p.Bias[s.Col+j]
		}
		if s.last {
			if p.Residual != nil {
				sum += p.Residual[row*p.ResidualStride+s.Col+j]
			}
			sum = p.Clamp.Apply(sum)
		}
		c[j] = sum
	}
}
