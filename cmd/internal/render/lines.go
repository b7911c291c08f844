package render

// OutputsLine returns the JSON line for a file of a folder, with its outputs as [JSON] writes them.
func OutputsLine(file string, outputs []Output) []byte {
	return line(file, "outputs", appendOutputs(nil, outputs))
}

// RankingsLine returns the JSON line for a file, with its best classes as [RankingsJSON] writes them.
func RankingsLine(file string, rankings []Ranking) []byte {
	return line(file, "top", rankingsJSON(rankings))
}

// ErrorLine returns the JSON line for a file that failed.
func ErrorLine(file string, cause error) []byte {
	return line(file, "error", appendString(nil, cause.Error()))
}

// WithNote adds to a line how its file was read, unless the note is empty.
func WithNote(line []byte, note string) []byte {
	if note == "" {
		return line
	}
	return append(appendString(append(line[:len(line)-len("}\n")], `,"note":`...), note), "}\n"...)
}

func line(file, key string, value []byte) []byte {
	b := appendString([]byte(`{"file":`), file)
	b = appendString(append(b, ','), key)
	return append(append(append(b, ':'), value...), "}\n"...)
}
