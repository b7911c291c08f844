// Generate prints a language model's answers as they come: generate MODEL MESSAGE...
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
	if len(os.Args) < 3 {
		log.Fatal("usage: generate MODEL MESSAGE...")
	}
	ctx := context.Background()
	chat := must(text.NewGenerator(must(hub.Open(ctx, os.Args[1])))).NewChat()
	chat.MaxTokens = 64
	for _, message := range os.Args[2:] {
		for piece, err := range chat.Reply(ctx, message) {
			fmt.Print(must(piece, err))
		}
		fmt.Println()
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
