package all

import _ "github.com/kiln/kiln/internal/ops/spatial" // registers its operators
