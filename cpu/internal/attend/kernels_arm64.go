package attend

func dotRows(args *rowArgs) { dotRowsNEON(args) }

func mixRows(args *rowArgs) { mixRowsNEON(args) }
