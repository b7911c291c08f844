package all

import _ "github.com/kiln/kiln/ops/recurrent" // registers its operators
