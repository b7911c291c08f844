package all

import _ "github.com/kiln/kiln/internal/ops/training" // registers its operators
