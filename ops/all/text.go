package all

import _ "github.com/kiln/kiln/ops/text" // registers its operators
