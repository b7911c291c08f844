module github.com/kiln/kiln/bench/overhead

go 1.26.0

require (
	github.com/kiln/kiln v0.0.0
	github.com/yalue/onnxruntime_go v1.38.0
)

require (
	github.com/KimMachineGun/automemlimit v0.7.4 // indirect
	github.com/pbnjay/memory v0.0.0-20210728143218-7b4eea64cf58 // indirect
	github.com/twmb/murmur3 v1.2.2 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	golang.org/x/image v0.49.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	gonum.org/v1/gonum v0.17.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/kiln/kiln => ../..
