#include "textflag.h"

#define FOUR(x, a, b, c, d) VFMADD231PS x, x, a; VFMADD231PS x, x, b; VFMADD231PS x, x, c; VFMADD231PS x, x, d

TEXT ·loopAVX2(SB), NOSPLIT, $0-8
	MOVQ turns+0(FP), AX
	VZEROALL

turn:
	FOUR(Y12, Y0, Y1, Y2, Y3)
	FOUR(Y12, Y4, Y5, Y6, Y7)
	FOUR(Y12, Y8, Y9, Y10, Y11)
	DECQ AX
	JNZ  turn
	VZEROUPPER
	RET

TEXT ·loopAVX512(SB), NOSPLIT, $0-8
	MOVQ turns+0(FP), AX
	VZEROALL

turn:
	FOUR(Z12, Z0, Z1, Z2, Z3)
	FOUR(Z12, Z4, Z5, Z6, Z7)
	FOUR(Z12, Z8, Z9, Z10, Z11)
	DECQ AX
	JNZ  turn
	VZEROUPPER
	RET
