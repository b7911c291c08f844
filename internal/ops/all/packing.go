package all

import _ "github.com/kiln/kiln/internal/ops/packing" // registers its operators
