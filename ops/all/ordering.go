package all

import _ "github.com/kiln/kiln/ops/ordering" // registers its operators
