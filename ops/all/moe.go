package all

import _ "github.com/kiln/kiln/ops/moe" // registers its operators
