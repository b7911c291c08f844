package all

import _ "github.com/kiln/kiln/internal/ops/quant" // registers its operators
