package all

import _ "github.com/kiln/kiln/ops/norm" // registers its operators
