package fft

// pass is one step of Stockham's algorithm, which needs no reordering at the end. Each butterfly reads
// values that lie a part apart in x, and writes values that lie a stride apart in y.
type pass struct {
	x, y, roots  []complex128
	stride, part int
}

func scale(z complex128, by float64) complex128 { return complex(real(z)*by, imag(z)*by) }

// turn multiplies by -i.
func turn(z complex128) complex128 { return complex(imag(z), -real(z)) }

func (p pass) run(radix int) {
	switch radix {
	case 2:
		p.byTwo()
	case 3:
		p.byThree()
	case 4:
		p.byFour()
	case 5:
		p.byFive()
	default:
		p.byOdd(radix)
	}
}

func (p pass) byTwo() {
	x, y, s := p.x, p.y, p.stride
	for first := 0; first < p.part; first += s {
		w := p.roots[first]
		for i := first; i < first+s; i++ {
			a, b := x[i], x[i+p.part]
			y[i+first], y[i+first+s] = a+b, (a-b)*w
		}
	}
}

func (p pass) byThree() {
	const sin = 0.8660254037844386468
	x, y, s := p.x, p.y, p.stride
	for first := 0; first < p.part; first += s {
		w1, w2 := p.roots[first], p.roots[2*first]
		for i := first; i < first+s; i++ {
			a, b, c, to := x[i], x[i+p.part], x[i+2*p.part], i+2*first
			even, odd := a-scale(b+c, 0.5), scale(turn(b-c), sin)
			y[to], y[to+s], y[to+2*s] = a+b+c, (even+odd)*w1, (even-odd)*w2
		}
	}
}

func (p pass) byFour() {
	y, s, n := p.y, p.stride, p.part
	x0, x1, x2, x3 := p.x[:n], p.x[n:][:n], p.x[2*n:][:n], p.x[3*n:][:n]
	if s == n { // the last pass, whose roots are all 1
		y0, y1, y2, y3 := y[:n], y[n:][:n], y[2*n:][:n], y[3*n:][:n]
		for i, a := range x0 {
			b, c, d := x1[i], x2[i], x3[i]
			even, odd := a-c, turn(b-d)
			y0[i], y1[i], y2[i], y3[i] = a+c+(b+d), even+odd, a+c-(b+d), even-odd
		}
		return
	}
	first := 0
	for i, a := range x0 {
		if i == first+s {
			first = i
		}
		b, c, d, to := x1[i], x2[i], x3[i], i+3*first
		ends, middles, even, odd := a+c, b+d, a-c, turn(b-d)
		y[to] = ends + middles
		y[to+2*s] = (ends - middles) * p.roots[2*first]
		y[to+s] = (even + odd) * p.roots[first]
		y[to+3*s] = (even - odd) * p.roots[3*first]
	}
}

func (p pass) byFive() {
	const cos1, cos2, sin1, sin2 = 0.3090169943749474241, -0.8090169943749474241, 0.9510565162951535721, 0.5877852522924731292
	x, y, s, n := p.x, p.y, p.stride, p.part
	for first := 0; first < n; first += s {
		for i := first; i < first+s; i++ {
			a, b, c, d, e, to := x[i], x[i+n], x[i+2*n], x[i+3*n], x[i+4*n], i+4*first
			outer, inner, wide, narrow := b+e, c+d, turn(b-e), turn(c-d)
			y[to] = a + outer + inner
			even, odd := a+scale(outer, cos1)+scale(inner, cos2), scale(wide, sin1)+scale(narrow, sin2)
			y[to+s], y[to+4*s] = (even+odd)*p.roots[first], (even-odd)*p.roots[4*first]
			even, odd = a+scale(outer, cos2)+scale(inner, cos1), scale(wide, sin2)-scale(narrow, sin1)
			y[to+2*s], y[to+3*s] = (even+odd)*p.roots[2*first], (even-odd)*p.roots[3*first]
		}
	}
}

// byOdd pairs the values that lie alike on either side of the first, as byFive does.
func (p pass) byOdd(radix int) {
	var sums, differences [mostRadix/2 + 1]complex128
	x, y, s, n := p.x, p.y, p.stride, p.part
	for i, a := range x[:n] {
		first, total := i-i%s, a
		for k := 1; 2*k < radix; k++ {
			b, c := x[i+k*n], x[i+(radix-k)*n]
			sums[k], differences[k], total = b+c, turn(b-c), total+b+c
		}
		to := i + (radix-1)*first
		y[to] = total
		for j := 1; 2*j < radix; j++ {
			even, odd, angle := a, complex128(0), 0
			for k := 1; 2*k < radix; k++ {
				if angle += j * n; angle >= len(x) {
					angle -= len(x)
				}
				even, odd = even+scale(sums[k], real(p.roots[angle])), odd-scale(differences[k], imag(p.roots[angle]))
			}
			y[to+j*s], y[to+(radix-j)*s] = (even+odd)*p.roots[j*first], (even-odd)*p.roots[(radix-j)*first]
		}
	}
}
