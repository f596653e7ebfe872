"""``store=``: results that outlive the process. Start with `store`."""
