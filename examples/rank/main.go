// Rank scores sentences by their nearness to a query: rank MODEL QUERY SENTENCE...
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/models/text"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: rank MODEL QUERY SENTENCE...")
	}
	ctx, texts := context.Background(), os.Args[2:]
	embedder := must(text.NewEmbedder(must(hub.Open(ctx, os.Args[1]))))
	embeddings := must(embedder.Embed(ctx, texts...))
	for i := 1; i < len(texts); i++ {
		var similarity float32
		for j, x := range embeddings[0].Vector {
			similarity += x * embeddings[i].Vector[j]
		}
		fmt.Printf("%6.3f  %s\n", similarity, texts[i])
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
