from ortdiff.verdict.conclude import conclude as conclude
