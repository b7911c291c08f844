package all

import _ "github.com/kiln/kiln/ops/forerunner" // registers its operators
