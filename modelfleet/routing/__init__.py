"""Pure: requirements, admission, plans, exact cost, selection and explanation."""
