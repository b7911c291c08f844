package all

import _ "github.com/kiln/kiln/ops/training" // registers its operators
