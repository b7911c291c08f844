// This file keeps the cases out of the module that programs download.
module github.com/kiln/kiln/testdata
