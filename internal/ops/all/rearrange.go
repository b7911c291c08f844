package all

import _ "github.com/kiln/kiln/internal/ops/rearrange" // registers its operators
