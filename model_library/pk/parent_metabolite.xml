<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="parent_metabolite" name="Parent drug and metabolite"
         timeUnits="hour" substanceUnits="mg" extentUnits="mg" volumeUnits="L">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          The parent drug and its metabolite have one compartment each. Doses are intravenous
          (IV). A fraction of the cleared parent becomes metabolite, whose amounts are in parent
          equivalents. Concentrations alone cannot determine both that fraction and the
          metabolite's volume: fix one.
        </p>
        <p class="reference">
          Houston JB (1981). Drug metabolite kinetics. Pharmacol Ther 15:521-552.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" route="central.drug_amount" outputs="central.drug_concentration metabolite_space.metabolite_concentration"/>
      <model xmlns="urn:chi-pk:sbml:1">
        <state id="drug" key="central.drug_amount"/>
        <state id="metabolite" key="metabolite_space.metabolite_amount"/>
      </model>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="L" name="L">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg" name="mg">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_hour" name="L/h">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="central" name="Central volume" size="30" units="L" spatialDimensions="3" constant="true"/>
      <compartment id="metabolite_space" name="Volume of the metabolite" size="20" units="L" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug" name="Drug in the central compartment" compartment="central"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="metabolite" name="Metabolite" compartment="metabolite_space"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="clearance" name="Total clearance of the parent" value="3" units="L_per_hour" constant="true"/>
      <parameter id="fraction_metabolised" name="Fraction of the parent that becomes metabolite" value="0.6" units="dimensionless" constant="true"/>
      <parameter id="metabolite_clearance" name="Clearance of the metabolite" value="4" units="L_per_hour" constant="true"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="drug">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="metabolite">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfReactions>
      <reaction id="metabolism" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="metabolite" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>fraction_metabolised</ci><ci>clearance</ci><ci>drug</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <apply><minus/>
                <cn sbml:units="dimensionless">1</cn>
                <ci>fraction_metabolised</ci>
              </apply>
              <ci>clearance</ci>
              <ci>drug</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="metabolite_elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="metabolite" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>metabolite_clearance</ci><ci>metabolite</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
