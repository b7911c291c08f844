package all

import _ "github.com/kiln/kiln/ops/gguf" // registers its operators
