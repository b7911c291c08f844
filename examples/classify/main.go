// Classify names what is in a photograph: classify MODEL PICTURE.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/models/picture"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: classify MODEL PICTURE")
	}
	ctx := context.Background()
	classifier := must(picture.NewClassifier(must(hub.Open(ctx, os.Args[1]))))
	classes := must(classifier.Classify(ctx, must(picture.Read(os.Args[2]))))
	for _, class := range classes[:min(len(classes), 5)] {
		fmt.Printf("%6.2f  %s\n", class.Score, class.Label)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
