package all

import _ "github.com/kiln/kiln/ops/quant" // registers its operators
