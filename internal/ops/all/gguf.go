package all

import _ "github.com/kiln/kiln/internal/ops/gguf" // registers its operators
