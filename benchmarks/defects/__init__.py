"""How often the audit finds a planted defect. See docs/defects.md."""
