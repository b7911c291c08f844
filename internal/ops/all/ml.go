package all

import _ "github.com/kiln/kiln/internal/ops/ml" // registers its operators
