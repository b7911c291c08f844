package main

import "testing"

// make examples puts the model here. Its photograph is of a cup of espresso.
const folder = "../../.cache/zoo/resnet50/"

func TestClassify(t *testing.T) {
	guesses, err := classify(t.Context(), folder+"model.onnx", folder+"labels.txt", folder+"photo.jpg")
	if err != nil {
		t.Fatal(err)
	}
	if best := guesses[0]; best.label != "espresso" || best.probability < 0.9 || best.probability > 1 {
		t.Errorf("the likeliest classes are %v, want espresso", guesses[:5])
	}
}
