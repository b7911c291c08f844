package all

import _ "github.com/kiln/kiln/ops/attention" // registers its operators
