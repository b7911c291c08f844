module github.com/kiln/kiln

go 1.25.0
