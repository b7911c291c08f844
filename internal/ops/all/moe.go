package all

import _ "github.com/kiln/kiln/internal/ops/moe" // registers its operators
