package all

import _ "github.com/kiln/kiln/ops/loss" // registers its operators
