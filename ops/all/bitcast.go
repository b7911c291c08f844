package all

import _ "github.com/kiln/kiln/ops/bitcast" // registers its operators
