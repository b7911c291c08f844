package all

import _ "github.com/kiln/kiln/ops/ml" // registers its operators
