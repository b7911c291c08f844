package all

import _ "github.com/kiln/kiln/internal/ops/blockquant" // registers its operators
