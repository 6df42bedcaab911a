agent: team:desk
cases: cases.yaml
