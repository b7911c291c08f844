package all

import _ "github.com/kiln/kiln/ops/rearrange" // registers its operators
