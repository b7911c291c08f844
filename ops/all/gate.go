package all

import _ "github.com/kiln/kiln/ops/gate" // registers its operators
