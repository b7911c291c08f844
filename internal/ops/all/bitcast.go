package all

import _ "github.com/kiln/kiln/internal/ops/bitcast" // registers its operators
